# scripts/dist runs nfpm in the folder that also becomes the tarball.
name: qtrace
arch: ${GOARCH}
version: ${VERSION}
version_schema: none
release: "1"
section: admin
priority: optional
maintainer: The qtrace authors
license: MIT
description: |-
  Page-fault and madvise tracer for RDMA queue buffers
  qtrace shows which RDMA queue of a program took a page fault, in which verb,
  why and for how long, and whether its memory is safe across fork, madvise
  and munmap. It uses eBPF, and does not change or restart the program.
rpm:
  buildhost: localhost
contents:
  - { src: bin/qtrace, dst: /usr/bin/qtrace }
  - { src: lib/systemd/system/qtrace.service, dst: /usr/lib/systemd/system/qtrace.service }
  - { src: share/man/man1/qtrace.1.gz, dst: /usr/share/man/man1/qtrace.1.gz }
  - { src: share/bash-completion/completions/qtrace, dst: /usr/share/bash-completion/completions/qtrace }
  - { src: share/zsh/site-functions/_qtrace, dst: /usr/share/zsh/vendor-completions/_qtrace, packager: deb }
  - { src: share/zsh/site-functions/_qtrace, dst: /usr/share/zsh/site-functions/_qtrace, packager: rpm }
  - { src: include/qtrace.h, dst: /usr/include/qtrace.h }
  - { src: share/doc/qtrace, dst: /usr/share/doc/qtrace, type: tree }
