# The .deb and .rpm. `make dist` sets the variables.
name: synpath
version: ${VERSION}
arch: ${PACKAGE_ARCH}
section: net
priority: optional
maintainer: The synpath project
license: MIT
description: |
  Find where a connection between hosts is rewritten or lost, and why
  synpath follows one packet across Kubernetes and KVM hosts by its TCP sequence
  number, and names the rule or setting that rewrote or dropped it.
umask: 0o022
contents:
  - src: ${STAGE}/synpath
    dst: /usr/bin/synpath
    expand: true
  - src: synpath
    dst: /usr/bin/kubectl-synpath
    type: symlink
  - src: bin/share/man/man1/*
    dst: /usr/share/man/man1/
  - src: bin/share/bash-completion/completions/synpath
    dst: /usr/share/bash-completion/completions/synpath
  - src: bin/share/fish/vendor_completions.d/synpath.fish
    dst: /usr/share/fish/vendor_completions.d/synpath.fish
  - src: bin/share/zsh/site-functions/_synpath
    dst: /usr/share/zsh/vendor-completions/_synpath
    packager: deb
  - src: bin/share/zsh/site-functions/_synpath
    dst: /usr/share/zsh/site-functions/_synpath
    packager: rpm
  - src: LICENSE
    dst: /usr/share/doc/synpath/copyright
    packager: deb
  - src: LICENSE
    dst: /usr/share/licenses/synpath/LICENSE
    packager: rpm
overrides:
  deb:
    recommends: [openssh-client]
  rpm:
    recommends: [openssh-clients]
rpm:
  buildhost: localhost
