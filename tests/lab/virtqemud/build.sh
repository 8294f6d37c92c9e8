#!/bin/bash
# Build libvirt's modular daemon and its units in DIR. Needs root.
# Usage: build.sh DIR
# Debian ships only libvirtd. This is its own source, configured as its package is, so that the
# daemon fits the lab's libraries and drivers.
set -euo pipefail

out=$1
build='
    sed -i "p;s/^deb /deb-src /" /etc/apt/sources.list
    apt-get update
    apt-get build-dep --yes libvirt
    cd /tmp
    apt-get source libvirt
    cd libvirt-*/
    DEB_BUILD_OPTIONS="noopt nodoc nocheck" debian/rules override_dh_auto_configure
    cd obj-*/
    ninja src/virtqemud
    mkdir /out
    cp src/virtqemud src/virtqemud.service src/virtqemud*.socket /out
'

mmdebstrap --quiet --mode=root --variant=apt --dpkgopt=force-unsafe-io \
    --customize-hook="chroot \"\$1\" sh -ec '$build' > /dev/null" \
    --customize-hook="sync-out /out $out" \
    bookworm /dev/null ${VNUIOA_LAB_MIRROR:+"$VNUIOA_LAB_MIRROR"}
chown -R --reference="$out/.." "$out"
