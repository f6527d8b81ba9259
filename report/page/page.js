// @ts-check
// The page is whole without this. It only adds the controls that need a script.

/** @param {HTMLButtonElement} button */
function offerCopy(button) {
  const command = /** @type {HTMLElement} */ (button.previousElementSibling);
  button.hidden = false;
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(command.textContent ?? "");
      button.textContent = "Copied";
    } catch {
      getSelection()?.selectAllChildren(command);
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 2000);
  });
}

/** @param {HTMLInputElement} input */
function offerFilter(input) {
  const rows = [.../** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll(".path"))];
  const texts = rows.map((row) => (row.textContent ?? "").toLowerCase());
  const count = /** @type {HTMLOutputElement} */ (input.nextElementSibling);
  /** @type {HTMLElement} */ (input.parentElement).hidden = false;
  input.addEventListener("input", () => {
    const words = input.value.toLowerCase().split(/\s+/).filter(Boolean);
    rows.forEach((row, i) => (row.hidden = !words.every((word) => texts[i].includes(word))));
    count.value = words.length ? `${rows.filter((row) => !row.hidden).length} of ${rows.length}` : "";
  });
}

document.querySelectorAll("button").forEach(offerCopy);
document.querySelectorAll("input").forEach(offerFilter);
