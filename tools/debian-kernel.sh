#!/usr/bin/env bash
# Runs a command under Debian's own kernel, in an emulator with no network that sees this machine's files read-only.
set -euo pipefail

kernel=${FAIRLEAD_TOOLS:?is set by the Makefile}/debian-kernel
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

if [[ ! -d $kernel ]]; then
  (cd "$work" && apt-get download -qq "$(apt-cache depends linux-image-amd64 | awk '/Depends/ { print $2 }')")
  dpkg -x "$work"/*.deb "$kernel.new"
  depmod -b "$kernel.new" "$(ls "$kernel.new/lib/modules")"
  mv "$kernel.new" "$kernel"
fi
version=$(ls "$kernel/lib/modules")

# The first file system holds what it takes to mount the machine's, with a writable layer on top.
mkdir -p "$work"/initrd/{bin,lower,upper,root}
cp /bin/busybox "$work/initrd/bin"
modules=$(modprobe -d "$kernel" -S "$version" --show-depends -a virtio_pci 9pnet_virtio 9p overlay | awk '/^insmod/ && !seen[$2]++ { print $2 }')
for module in $modules; do cp "$module" "$work/initrd"; done
cat >"$work/initrd/init" <<END
#!/bin/busybox sh
for module in $(basename -a $modules | xargs); do busybox insmod /\$module; done
busybox mount -t 9p -o ro,trans=virtio,msize=524288,cache=loose machine /lower
busybox mount -t tmpfs tmpfs /upper
busybox mkdir /upper/data /upper/work
busybox mount -t overlay -o lowerdir=/lower,upperdir=/upper/data,workdir=/upper/work overlay /root
exec busybox switch_root /root /bin/bash $work/run
END
cat >"$work/run" <<END
export PATH=$(printf %q "$PATH") FAIRLEAD_BINARY=$(printf %q "${FAIRLEAD_BINARY:-}") TMPDIR=/mnt
mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t devtmpfs dev /dev; mount -t tmpfs tmpfs /mnt
rm -rf /lib/modules; ln -s $kernel/lib/modules /lib/modules
# Loading these on demand is too slow under emulation.
modprobe -qa br_netfilter sctp vxlan sch_ingress cls_bpf nft_{chain_nat,objref,nat,masq,ct,hash,fib_ipv4,fib_ipv6,reject_ipv4,reject_ipv6} nf_conntrack_netlink
uname -r; cd $(printf %q "$PWD"); $(printf '%q ' "$@")
echo "exit status \$?"
busybox poweroff -f
END
chmod +x "$work/initrd/init"
(cd "$work/initrd" && find . | busybox cpio -o -H newc 2>/dev/null) >"$work/initrd.cpio"

qemu-system-x86_64 -accel tcg -smp 1 -m 4G -nographic -no-reboot -nic none \
  -virtfs local,path=/,mount_tag=machine,security_model=none,readonly=on,multidevs=remap \
  -kernel "$kernel/boot/vmlinuz-$version" -initrd "$work/initrd.cpio" -append 'console=ttyS0 quiet panic=-1 mitigations=off' \
  </dev/null | tee "$work/log"
grep -q '^exit status 0' "$work/log"
