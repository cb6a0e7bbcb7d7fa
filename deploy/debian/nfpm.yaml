# deploy/release fills in the variables.
name: wiltkey-relay
arch: ${DEB_ARCH}
version: ${DEB_VERSION}
version_schema: none
maintainer: ${MAINTAINER}
section: net
description: |
  Relay for the WiltKey messenger
  A blind mailbox that passes end-to-end encrypted messages on, and holds them for absent users.
depends: [passwd]
recommends: [ca-certificates]
contents:
  - src: ${BINARY}
    dst: /usr/bin/wiltkey-relay
    expand: true
    file_info: {mode: 0755}
  - src: deploy/wiltkey-relay.service
    dst: /usr/lib/systemd/system/wiltkey-relay.service
    file_info: {mode: 0644}
  - src: deploy/relay.env
    dst: /etc/wiltkey-relay/.env
    type: config|noreplace
    file_info: {mode: 0640, group: wiltkey-relay}
  - src: deploy/Caddyfile
    dst: /usr/share/wiltkey-relay/Caddyfile
    file_info: {mode: 0644}
  - src: deploy/nginx.conf
    dst: /usr/share/wiltkey-relay/nginx.conf
    file_info: {mode: 0644}
scripts:
  preinstall: deploy/debian/preinst
  postinstall: deploy/debian/postinst
  preremove: deploy/debian/prerm
