#!/usr/bin/env bash
# In a guest: starts a Slurm of one node, without munge, from the unpacked packages in the folder $1.
# It has a network of its own with only loopback, since srun cannot be told where to listen.
# /run/slurm/in runs a command there.
set -eu
libraries=$1/usr/lib/x86_64-linux-gnu
hostname lab
echo '127.0.0.1 localhost lab' >/etc/hosts
mkdir -p /run/slurm/{state,spool,bin} /sys/fs/cgroup/system.slice/lab_slurmstepd.scope
echo +cpuset +cpu +memory | tee /sys/fs/cgroup/{,system.slice/}cgroup.subtree_control >/dev/null
ln -sf "$1/usr/sbin/slurmstepd-wlm" /usr/sbin/slurmstepd
ln -s "$1"/usr/bin/{srun,sbatch,sinfo} "$1"/usr/sbin/slurm{d,ctld}-wlm /run/slurm/bin

cat >/run/slurm/slurm.conf <<END
ClusterName=lab
SlurmctldHost=lab
AuthType=auth/none
CredType=cred/none
SlurmUser=root
PluginDir=$libraries/slurm-wlm
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
StateSaveLocation=/run/slurm/state
SlurmdSpoolDir=/run/slurm/spool
SlurmdLogFile=$PWD/slurmd.log
MessageTimeout=100
ReturnToService=2
SlurmdParameters=config_overrides
MailProg=/bin/true
NodeName=lab CPUs=4
PartitionName=all Nodes=lab Default=YES
END
printf '%s\n' CgroupPlugin=cgroup/v2 IgnoreSystemd=yes >/run/slurm/cgroup.conf

touch /run/slurm/net
# getaddrinfo offers no IPv4 to a host that has only 127.0.0.1.
unshare --net=/run/slurm/net sh -c 'ip link set lo up && ip address add 127.0.0.2/8 dev lo'
cat >/run/slurm/in <<END
#!/bin/sh
export PATH=/run/slurm/bin:\$PATH SLURM_CONF=/run/slurm/slurm.conf LD_LIBRARY_PATH=$libraries/slurm-wlm
exec nsenter --net=/run/slurm/net "\$@"
END
chmod +x /run/slurm/in
/run/slurm/in slurmctld-wlm -D >slurmctld.log 2>&1 &
/run/slurm/in slurmd-wlm -D >/dev/null 2>&1 &
until /run/slurm/in sinfo --noheader --format %t | grep -qx idle; do
	kill -0 %1
	kill -0 %2
	sleep 0.5
done
echo "the node is idle"
wait
