PREFIX ?= /usr/local
# The last tag vX.Y.Z, and what has been committed since.
VERSION ?= $(or $(shell git describe --tags --match 'v[0-9]*' 2>/dev/null | sed 's/^v//; s/-\([0-9]*\)-g/+\1.g/'),0.0.0+g$(shell git rev-parse --short HEAD 2>/dev/null))
PLATFORMS ?= linux_amd64 linux_arm64 linux_arm darwin_amd64 darwin_arm64
# Where the archives will be published, for the krew manifest.
RELEASE_URL ?= file://$(CURDIR)/dist
NFPM ?= $(GO) run github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.46.0

.PHONY: manual install uninstall dist dist-test

manual:
	rm -rf bin/share
	$(GO) run -tags manual -ldflags '-X main.release=$(VERSION)' ./cmd/synpath bin/share
	gzip -9n bin/share/man/man1/*

install: build manual
	umask 022 && mkdir -p '$(DESTDIR)$(PREFIX)/bin'
	install -m 755 bin/synpath '$(DESTDIR)$(PREFIX)/bin/synpath'
	ln -sf synpath '$(DESTDIR)$(PREFIX)/bin/kubectl-synpath'
	umask 022 && for file in $$(cd bin && find share -type f); do \
		mkdir -p '$(DESTDIR)$(PREFIX)/'$${file%/*} && install -m 644 bin/$$file '$(DESTDIR)$(PREFIX)/'$$file || exit; \
	done

uninstall:
	cd '$(DESTDIR)$(PREFIX)' && rm -f bin/synpath bin/kubectl-synpath share/man/man1/synpath.1.gz share/man/man1/synpath-*.1.gz \
		share/bash-completion/completions/synpath share/zsh/site-functions/_synpath share/fish/vendor_completions.d/synpath.fish

dist:
	rm -rf dist
	$(MAKE) $(PLATFORMS:%=package-%) VERSION='$(VERSION)'
	cd dist && $$(command -v sha256sum || echo shasum -a 256) synpath* >SHA256SUMS
	cd dist && sh ../packaging/krew.sh '$(VERSION)' '$(RELEASE_URL)' >synpath.yaml

# Without cgo the program is static, and any machine can build it for any other. GOARM=6 runs on every Raspberry Pi.
package-%: os = $(word 1,$(subst _, ,$*))
package-%: arch = $(word 2,$(subst _, ,$*))
package-%: name = synpath_$(VERSION)_$*
package-%: agents manual
	CGO_ENABLED=0 GOOS=$(os) GOARCH=$(arch) GOAMD64=v1 GOARM=6 $(GO) build -trimpath -tags agents \
		-ldflags '-s -w -X main.release=$(VERSION)' -o dist/$(name)/synpath ./cmd/synpath
	ln -s synpath dist/$(name)/kubectl-synpath
	cp -R bin/share docs LICENSE README.md dist/$(name)
	chmod -R u=rwX,go=rX dist/$(name)
	tar -C dist --owner=0 --group=0 --numeric-owner -czf dist/$(name).tar.gz $(name)
	[ $(os) != linux ] || for format in deb rpm; do \
		VERSION='$(VERSION)' PACKAGE_ARCH=$(arch:arm=arm7) STAGE=dist/$(name) \
			$(NFPM) package --config packaging/nfpm.yaml --packager $$format --target dist || exit; \
	done
	rm -r dist/$(name)

# Installs each package, the archive and a fresh clone on a lab host, and traces a fault with it. It needs root.
dist-test: dist
	$(GO) test -count=1 -tags release -run TestInstalledProgram -v ./internal/lab/scenarios
