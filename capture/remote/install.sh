# Receives the agent, checks it and runs it. It returns only if the agent cannot run on this host.
# Arguments: the agent's SHA-256, its size, its gzipped size or 0, its file name, its mode, and any words that go
# ahead of the mode. In the mode "serve" it stays on the host.
install_agent() {
	hash=$1 size=$2 gzipped=$3 name=$4 mode=$5 dir= unpack=cat
	shift 5
	if [ "$gzipped" != 0 ] && command -v gzip >/dev/null; then size=$gzipped unpack='gzip -dc'; fi
	trap 'discard' EXIT
	trap 'exit 1' HUP PIPE TERM
	if [ "$mode" = serve ]; then
		kept=/var/cache/synpath
		if mkdir -p -m 700 $kept && private $kept; then
			intact $kept/$name || { make_room $kept && receive && mv -f "$dir/$name" $kept/$name; }
			discard
			intact $kept/$name && $kept/$name "$@" check && { say running; begin; exec $kept/$name "$@" serve; }
		fi
	fi
	for parent in /run /tmp /var/tmp /dev/shm ~root; do
		if private "$parent" && make_room "$parent" && receive; then
			"$dir/$name" "$@" check && { say running; begin; exec "$dir/$name" "$@" $mode; }
			# Another folder helps only where this one forbids programs.
			[ $? = 126 ] || break
		fi
		discard
	done
	discard
	trap - EXIT HUP PIPE TERM
	say unusable
}

discard() { [ -z "$dir" ] || rm -rf "$dir"; dir=; }

# No other user can rename or replace what root puts in such a folder.
private() {
	[ -d "$1" ] && [ -O "$1" ] || return
	[ -k "$1" ] || case $(ls -ldL "$1") in ?????w* | ????????w*) false ;; esac
}

make_room() {
	dir=$(mktemp -d "$1/synpath.XXXXXXXX") && true >"$dir/$name" && chmod 700 "$dir/$name" || return
	[ -x "$dir/$name" ] || { echo "$1 is mounted noexec" >&2 && false; }
}

# Every byte is read even if the disk is full: what was left would be taken for commands.
receive() {
	say send $unpack
	head -c "$size" | { $unpack >"$dir/$name"; cat >/dev/null; }
	intact "$dir/$name" || { echo "the upload to $dir does not have its SHA-256" >&2 && false; }
}

intact() {
	[ -f "$1" ] && case $({ sha256sum || openssl dgst -sha256 -r; } <"$1") in "$hash"*) ;; *) false ;; esac
}
