"""Keeping the rig's processes, mounts and settings away from the machine's."""

from pathlib import Path

from tests.rig import cgroups
from tests.rig.machine import run

# The kubelet insists on writing these, which are machine-wide.
_KUBELETS_SETTINGS = (
    *("vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops"),
    *("kernel/keys/root_maxkeys", "kernel/keys/root_maxbytes"),
)


def isolated(name, *command, online=False):
    """The command in namespaces of its own, which end with it or with its caller, and take all within them along."""
    return _contained([*cgroups.joining(name), *([] if online else ["unshare", "--net"])], command)


def as_node(name, network, *command):
    """Likewise, but in the given network namespace, and with its own cgroup for the top one."""
    cgroup = [*cgroups.joining(name), "unshare", "--cgroup", *cgroups.joining(f"{name}/system")]
    return _contained([*cgroup, "nsenter", f"--net={network}"], command)


def _contained(start, command):
    namespaces = ["unshare", "--mount", "--uts", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"]
    return ["setpriv", "--pdeathsig=KILL", *start, *namespaces, "catatonit", "--", *map(str, command)]


def fence():
    """For the first process in such namespaces. Of the kernel's settings, only its own network's stay writable."""
    run("mount", "--types=tmpfs", "tmpfs", "/run")
    run("cp", "--archive", "/etc", "/run/etc")
    bind("/run/etc", "/etc")
    for name, text in {"resolv.conf": "nameserver 127.0.0.1\n", "hosts": "127.0.0.1 localhost\n"}.items():
        Path("/etc", name).unlink(missing_ok=True)
        Path("/etc", name).write_text(text)
    for folder in ("/proc/sys", "/proc/sys/net"):
        bind(folder, folder)
    run("mount", "--options=remount,bind,ro", "/proc/sys")
    run("ip", "link", "set", "lo", "up")


def fence_kubelet():
    """Leaves it its own cgroups, its own devices, and plain files in place of what it would change or read."""
    hierarchies = list(cgroups.hierarchies())
    run("umount", "--recursive", "/sys/fs/cgroup")
    run("mount", "--types=sysfs", "--read-only", "sysfs", "/sys")
    run("mount", "--types=tmpfs", "tmpfs", "/sys/fs/cgroup")
    for hierarchy in hierarchies:
        kind = ["--types=cgroup", "--options=" + ",".join(hierarchy.controllers).replace("name=", "none,name=")]
        hierarchy.mounted_at.mkdir(exist_ok=True)
        run("mount", *(kind if hierarchy.version == 1 else ["--types=cgroup2"]), "cgroup", hierarchy.mounted_at)
    for setting in (Path("/proc/sys", name) for name in _KUBELETS_SETTINGS):
        Path("/run", setting.name).write_text(setting.read_text())
        bind(Path("/run", setting.name), setting)
    bind("/dev/null", "/dev/kmsg")


def bind(source, target):
    run("mount", "--bind", source, target)
