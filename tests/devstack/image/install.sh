#!/bin/bash
# Install what stack.sh would install with pip, where it would, apart from the plugin.
# Runs in the image, as the user stack.
set -euo pipefail
cd /opt/stack

venv=/opt/stack/data/venv
constraints=/opt/stack/requirements/upper-constraints.txt
export PIP_NO_CACHE_DIR=1 SKIP_GENERATE_AUTHORS=1 SKIP_WRITE_GIT_CHANGELOG=1

# DevStack drops these too. It takes Debian's libvirt-python.
sed -i -e /setuptools/d -e /^libvirt-python=/d -e /^openstack-placement=/d "$constraints"

python3 -m venv requirements/.venv
requirements/.venv/bin/pip install --quiet -c "$constraints" pbr setuptools ./requirements
python3 -m venv bindep-venv
bindep-venv/bin/pip install --quiet bindep

python3 -m venv --system-site-packages "$venv"
"$venv/bin/pip" install --quiet --upgrade -c "$constraints" pip 'setuptools[core]'
"$venv/bin/pip" install --quiet --no-compile -c "$constraints" \
    etcd3gw os-testr osc-placement PyMySQL python-memcached python-openstackclient \
    -e keystone -e glance -e neutron -e nova -e placement

# Only downloaded, so that the plugin has to install what it needs.
"$venv/bin/pip" wheel --quiet -c "$constraints" -w /opt/wheels -r /tmp/plugin-requirements.txt

# Some packages ship files for other Pythons, which do not compile.
python3 -m compileall -qq -x /tests/ "$venv/lib" {keystone,glance,neutron,nova,placement} || true

# stack.sh runs this script too, which imports most of Neutron for each of a dozen files.
(cd neutron && PATH=$venv/bin:$PATH tools/generate_config_file_samples.sh)
printf '#!/bin/sh\n# The samples were generated with the image.\n' \
    > neutron/tools/generate_config_file_samples.sh
