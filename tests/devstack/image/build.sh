#!/bin/bash
# Usage: build.sh DIR STEP
#
# One step of building the image of DevStack's hosts in DIR. Needs root, and namespaces of its own for
# mounts and processes.
set -euo pipefail

out=$1
here=$(dirname "$(realpath "$0")")
root=$out/root

packages=(
    linux-image-amd64 zstd systemd-sysv udev dbus kmod procps openssh-server e2fsprogs
    acl bc bsdextrautils ca-certificates curl gawk git iproute2 iptables iputils-ping locales
    lsb-release lsof psmisc sudo uuid-runtime wget
    gcc libc6-dev python3-dev python3-libvirt python3-systemd python3-venv
    apache2 uwsgi uwsgi-plugin-python3 mariadb-server memcached rabbitmq-server
    openvswitch-switch ovn-central ovn-host
    genisoimage libvirt-clients libvirt-daemon-system open-iscsi qemu-system-x86 qemu-utils
    systemd-container
)

in_root() { env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin "$(command -v chroot)" "$root" "$@"; }

step_debian() {
    rm -rf --one-file-system "$root"
    # The lab's files go in first, so that the kernel's package builds a small initrd.
    mmdebstrap --mode=root --variant=apt --include="${packages[*]}" \
        --dpkgopt=force-unsafe-io \
        --dpkgopt='path-exclude=/usr/share/doc/*' \
        --dpkgopt='path-exclude=/usr/share/man/*' \
        --essential-hook="cp -r '$here/../../lab/image/overlay/.' \"\$1\"" \
        bookworm "$root" ${VNUIOA_LAB_MIRROR:+"$VNUIOA_LAB_MIRROR"}
    in_root useradd --create-home --home-dir /opt/stack --shell /bin/bash stack
    in_root chmod 755 /opt/stack
    in_root localedef -i en_US -f UTF-8 en_US.UTF-8
    printf 'virtio_pci\nvirtio_blk\next4\ncrc32c_generic\n' >> "$root/etc/initramfs-tools/modules"
    in_root update-initramfs -u
    in_root systemctl --quiet enable systemd-networkd
    in_root systemctl --quiet mask systemd-networkd-wait-online libvirt-guests getty@tty1 \
        apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer \
        e2scrub_reap fstrim.timer
}

step_python() {
    cp -r "$out/sources/." "$root/opt/stack"
    install -d "$root/opt/wheels"
    in_root chown -R stack: /opt/stack /opt/wheels
    # pip reaches its index as it does outside: by the same names, proxy and certificates.
    cp /etc/hosts /etc/resolv.conf "$root/etc"
    cp "${PIP_CERT:-/etc/ssl/certs/ca-certificates.crt}" "$root/tmp/certificates"
    cp "$here/install.sh" "$out/plugin-requirements.txt" "$root/tmp"
    mount -t proc proc "$root/proc"
    in_root setpriv --reuid stack --regid stack --init-groups \
        env HOME=/opt/stack PIP_CERT=/tmp/certificates PIP_CONFIG_FILE=/dev/null \
        ${PIP_INDEX_URL:+"PIP_INDEX_URL=$PIP_INDEX_URL"} ${https_proxy:+"https_proxy=$https_proxy"} \
        bash /tmp/install.sh
    # unstack.sh deletes all bytecode, and these links put it back.
    install -d "$root/opt/bytecode"
    (cd "$root/opt/stack" && find . -name '*.pyc' -exec cp -alf --parents -t ../bytecode {} +)
}

step_disk() {
    cp -r "$here/overlay/." "$root"
    install -D -m 600 "$out/key.pub" "$root/root/.ssh/authorized_keys"
    install -m 600 "$out/key" "$root/root/.ssh/id_ed25519"
    # Each host gets its name as it boots.
    rm -f "$root/etc/hostname"
    printf '127.0.0.1 localhost\n192.0.2.1 controller\n192.0.2.15 compute\n' > "$root/etc/hosts"
    : > "$root/etc/resolv.conf"
    : > "$root/etc/apt/sources.list"
    cp "$root"/boot/vmlinuz-* "$out/vmlinuz"
    cp "$root"/boot/initrd.img-* "$out/initrd"
    rm -f "$out/disk"
    mke2fs -q -t ext4 -E lazy_itable_init=0 -d "$root" "$out/disk" 20G
}

step_qemu() {
    rm -rf "$out/qemu"
    mmdebstrap --mode=root --variant=extract --include=qemu-system-x86,qemu-utils \
        trixie "$out/qemu" ${VNUIOA_LAB_MIRROR:+"$VNUIOA_LAB_MIRROR"}
}

"step_$2"
