#!/bin/sh
# Prints the krew manifest for the archives in the current folder.
# Arguments: the version, and the URL of the folder in which the archives will be published.
set -e
version=$1 url=$2
cat <<END
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: synpath
spec:
  version: v$version
  shortDescription: Find where a connection is lost, and why
  description: |
    Follows one packet across nodes and pods, and names the rule or setting
    that rewrote or dropped it. With --via-pods it needs no ssh.
  platforms:
END
grep '\.tar\.gz$' SHA256SUMS | while read -r sum archive; do
	folder=${archive%.tar.gz}
	platform=${folder#"synpath_${version}_"}
	cat <<END
    - selector:
        matchLabels: {os: ${platform%_*}, arch: ${platform#*_}}
      uri: $url/$archive
      sha256: $sum
      files:
        - {from: $folder/synpath, to: .}
        - {from: $folder/LICENSE, to: .}
      bin: synpath
END
done
