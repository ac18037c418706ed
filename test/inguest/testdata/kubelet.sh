#!/usr/bin/env bash
# In a guest: starts containerd and a kubelet with no API server, which runs the pods in /run/pods.
# The arguments are image archives to import. One of them is localhost/lab:1.
set -eu
hostname lab
echo '127.0.0.1 localhost lab' >/etc/hosts
: >/etc/resolv.conf
for folder in /var/lib/containerd /var/lib/kubelet /var/log; do
	mkdir -p $folder
	mount -t tmpfs none $folder
done
mount --make-rshared /
mkdir -p /run/pods /etc/cni/net.d

# containerd confines containers, as on Debian and Ubuntu, if it finds these.
mount -t securityfs none /sys/kernel/security
parser=$(command -v apparmor_parser)
ln -sf "$parser" /sbin/
cp -r "${parser%/usr/sbin/*}/etc/apparmor.d" /etc
install -D /dev/null /etc/apparmor/parser.conf

echo '{"cniVersion": "1.0.0", "name": "lab", "type": "ptp", "ipam": {"type": "host-local", "subnet": "198.51.100.0/24"}}' >/etc/cni/net.d/lab.conf

cat >/run/containerd.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/lab:1"
cni.bin_dir = "$(dirname "$(command -v ptp)")"
END
containerd -c /run/containerd.toml >containerd.log 2>&1 &
until [[ -S /run/containerd/containerd.sock ]]; do sleep 0.2; done
for archive; do
	ctr --timeout 0 --connect-timeout 5m -n k8s.io images import "$archive"
done

cat >/run/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
staticPodPath: /run/pods
enableServer: false
healthzPort: 0
cgroupDriver: cgroupfs
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
localStorageCapacityIsolation: false
makeIPTablesUtilChains: false
evictionHard: {}
authentication: {webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
END
echo "starting the kubelet"
exec kubelet --config /run/kubelet.yaml --node-ip 192.0.2.1 >kubelet.log 2>&1
