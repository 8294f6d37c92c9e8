---
# Required. Beside Kolla, give its kolla_container_engine: docker or podman.
# On a plain host, give venv.
vnuioa_agent_method: ""

# present or absent.
vnuioa_agent_state: present

# observe or enforce.
vnuioa_agent_mode: observe

# More options for vnuioa.conf, by section, such as {metrics: {enabled: true}}.
# They override those that are copied from Nova.
vnuioa_agent_options: {}

# With docker or podman, the image. It is pulled only if the host lacks it,
# so give each version its own tag.
vnuioa_agent_image: ""

# With venv, the path of vnuioa's wheel on the control host.
vnuioa_agent_wheel: ""

# With venv, a Python of 3.10 or later. The distribution has libvirt's binding only for its
# default one, so with another, pip needs a compiler and libvirt's headers.
vnuioa_agent_python: /usr/bin/python3

# With venv, more arguments for `pip install`, such as [--index-url, URL].
vnuioa_agent_pip_arguments: []

# With venv, the paths that nova-compute is given with --config-file and --config-dir,
# unless they are the usual ones in /etc/nova.
vnuioa_agent_nova_config_files: []

# On removal, also delete every host's report from placement. Set this only for the last hosts.
vnuioa_agent_prune: false
