---
vnuioa_agent_in_container: "{{ vnuioa_agent_method != 'venv' }}"
vnuioa_agent_unit: /etc/systemd/system/vnuioa-agent.service
vnuioa_agent_command: /usr/local/sbin/vnuioa

# The distribution's binding needs no libvirt headers, whose package could upgrade libvirtd.
vnuioa_agent_packages:
  Debian: [libnuma1, python3-libvirt, python3-venv]
  RedHat: [numactl-libs, python3-libvirt]

# Where the host keeps each directory that Kolla's containers mount.
vnuioa_agent_kolla_mounts: >-
  {{ vnuioa_agent_kolla_containers.stdout_lines
     | map('regex_replace', '^[^ ]+ ') | map('from_json') | flatten }}
vnuioa_agent_kolla_sources: >-
  {{ dict(vnuioa_agent_kolla_mounts | map(attribute='Destination') | map('regex_replace', '/$')
          | zip(vnuioa_agent_kolla_mounts | map(attribute='Source') | map('regex_replace', '/$'))) }}
vnuioa_agent_nova_directory: >-
  {{ vnuioa_agent_kolla_sources['/var/lib/kolla/config_files']
     if vnuioa_agent_in_container else '/etc/nova' }}
