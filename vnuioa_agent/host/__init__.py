"""Readers and writers of the host: sysfs, procfs, cgroups and libvirt, under a root path."""
