# What build-image and build-old-linux share. Each takes the folder to fill, and sources this file.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
out=$(realpath -m "${1:?usage: ${0##*/} FOLDER}")
mkdir -p "$out"
scratch=$(mktemp -d "$out/scratch.XXXXXX")
trap 'rm -rf --one-file-system "$scratch"' EXIT
chmod 755 "$scratch" # apt downloads as its own user.
root=$scratch/root

# shellcheck disable=SC2016
unpack() { # SUITE OPTION...: unpacks arm64 packages of a Debian release into $root.
    local mirror
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' 'Identifier: Packages' | sed -n 1p)
    mmdebstrap --quiet --mode=root --variant=extract --architectures=arm64 --skip=check/qemu \
        "${@:2}" --aptopt='Acquire::Check-Valid-Until "false"' \
        --setup-hook='cd "$1" && mkdir -p usr/bin usr/sbin usr/lib && ln -s usr/bin usr/sbin usr/lib .' \
        "$1" "$root" "deb ${mirror:?apt knows no Debian mirror; run apt-get update} $1 main"
    rm -rf "$root"/usr/share/{doc,info,locale,man} "$root"/var/cache/apt
}

# Debian's Linux has the disk driver and ext4 as modules, so something must load them.
boot_files() { # MODULE...: makes $out/vmlinuz, and an initramfs that loads these modules too.
    local release early=$scratch/initramfs
    release=$(ls "$root/usr/lib/modules")
    rm -rf "$root/usr/lib/modules/$release"/kernel/{sound,drivers/{gpu,iio,infiniband,media,net/ethernet,net/wireless,scsi,staging,usb}}
    depmod --basedir "$root" "$release"
    mv "$root/boot/vmlinuz-$release" "$out/vmlinuz"
    install -D "$root/usr/bin/busybox" "$early/busybox"
    install "$here/init" "$early/init"
    mkdir "$early"/{dev,modules,root}
    modprobe --config /dev/null --dirname "$root" --set-version "$release" --show-depends \
        --all virtio_pci virtio_blk crc32c_generic ext4 "$@" |
        awk '/^insmod/ && !listed[$2]++ { printf "%02d %s\n", ++n, $2 }' |
        while read -r order module; do cp "$module" "$early/modules/$order-${module##*/}"; done
    (cd "$early" && find . | cpio --quiet --create --format=newc) >"$out/initramfs"
}
