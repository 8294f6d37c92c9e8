#!/bin/bash
# Build the lab host's disk, kernel and initrd in DIR, and unpack the QEMU that runs it. Needs root.
# Usage: build.sh DIR SUITE KERNEL_SUITE, where the last two name Debian's releases.
# DIR/key.pub is the key that may log in. Given the agent's dependencies in DIR/wheels, the host gets
# those and all that any test needs. Otherwise it gets only what runs guests.
set -euo pipefail

out=$1
suite=$2
kernel_suite=$3
base_suite=${kernel_suite%-backports}
overlay=$(dirname "$(realpath "$0")")/overlay
root=$out/root
trap 'rm -rf --one-file-system "$root" "$out/kernel"' EXIT

packages=(
    initramfs-tools zstd systemd-sysv udev dbus kmod procps openssh-server
    iproute2 iputils-ping numactl apparmor e2fsprogs
    libvirt-daemon-system libvirt-clients qemu-system-x86 qemu-utils
    python3-venv python3-libvirt systemd-container
)
[[ ! -d $out/wheels ]] || packages+=(
    numad irqbalance openvswitch-switch iperf3 fio ovn-central ovn-host podman crun docker.io
)

mmdebstrap --mode=root --variant=apt --include="${packages[*]}" \
    --dpkgopt=force-unsafe-io \
    --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' \
    --dpkgopt='path-exclude=/usr/share/man/*' \
    --essential-hook="cp -r '$overlay/.' \"\$1\"" \
    "$suite" "$root" ${VNUIOA_LAB_MIRROR:+"$VNUIOA_LAB_MIRROR"}

install -D -m 600 "$out/key.pub" "$root/root/.ssh/authorized_keys"
echo lab > "$root/etc/hostname"
echo '127.0.0.1 localhost lab' > "$root/etc/hosts"
: > "$root/etc/resolv.conf"
echo 'security_driver = "none"' >> "$root/etc/libvirt/qemu.conf"
printf 'virtio_pci\nvirtio_blk\next4\ncrc32c_generic\n' >> "$root/etc/initramfs-tools/modules"

in_root() { env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin "$(command -v chroot)" "$root" "$@"; }

# A newer kernel's package would need a newer system around it, so only its files are taken.
mmdebstrap --mode=root --variant=extract --include=linux-image-amd64 \
    --setup-hook="sed -i '1{p;s/ $base_suite / $kernel_suite /}' \"\$1/etc/apt/sources.list\"" \
    --aptopt="APT::Default-Release \"$kernel_suite\"" \
    "$base_suite" "$out/kernel" ${VNUIOA_LAB_MIRROR:+"$VNUIOA_LAB_MIRROR"}
modules=$(find "$out/kernel" -path '*/lib/modules/*' -name '*-amd64' -prune -print -quit)
release=${modules##*/}
mkdir -p "$root/lib/modules"
# Older packages have these two in /boot, and newer ones beside the modules.
find "$out/kernel" -type f -name 'vmlinuz*' -exec cp {} "$out/vmlinuz" ';' -quit
find "$out/kernel" -type f '(' -path '*/boot/config-*' -o -path "$modules/config" ')' \
    -exec cp {} "$root/boot/config-$release" ';' -quit
mv "$modules" "$root/lib/modules"
in_root depmod "$release"
in_root update-initramfs -c -k "$release"

in_root systemctl --quiet enable systemd-networkd
in_root systemctl --quiet mask systemd-networkd-wait-online libvirt-guests getty@tty1 \
    apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer e2scrub_reap \
    fstrim.timer

if [[ -d $out/wheels ]]; then
    in_root systemctl --quiet disable irqbalance numad iperf3 ovn-central ovn-host \
        containerd docker.service docker.socket podman.service podman.socket podman-restart \
        podman-auto-update.service podman-auto-update.timer

    # Installed here at native speed. Only vnuioa itself is installed under emulation.
    cp -r "$out/wheels" "$root/tmp/wheels"
    in_root python3 -m venv --system-site-packages /opt/vnuioa
    in_root sh -c '/opt/vnuioa/bin/pip install --quiet --no-index --no-deps /tmp/wheels/*.whl'
    rm -r "$root/tmp/wheels"
fi

cp "$root"/boot/initrd.img-* "$out/initrd"
mke2fs -q -t ext4 -d "$root" "$out/disk" 8G

# Emulating an SR-IOV NIC needs a newer QEMU than Debian 12 or Ubuntu 24.04 has.
mmdebstrap --mode=root --variant=extract --include=qemu-system-x86 \
    trixie "$out/qemu" ${VNUIOA_LAB_MIRROR:+"$VNUIOA_LAB_MIRROR"}
chown -Rh --reference="$out" "$out"/{vmlinuz,initrd,disk,qemu}
