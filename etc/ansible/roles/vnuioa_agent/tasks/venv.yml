---
- name: Check that Python is new enough
  ansible.builtin.command:
    argv:
      - "{{ vnuioa_agent_python }}"
      - -c
      - >-
        import sys;
        sys.exit(0 if sys.version_info >= (3, 10) else 'name Python 3.10 or later in vnuioa_agent_python')
  changed_when: false
  check_mode: false

- name: Look for the distribution's packages
  ansible.builtin.command:
    argv:
      - "{{ vnuioa_agent_python }}"
      - -c
      - import ctypes, ensurepip, libvirt; ctypes.CDLL('libnuma.so.1')
  register: vnuioa_agent_packages_found
  changed_when: false
  failed_when: false
  check_mode: false

- name: Supply the missing packages
  when: vnuioa_agent_packages_found.rc != 0
  block:
    - name: Find out the distribution
      ansible.builtin.setup:
        gather_subset: [min]

    - name: Install the distribution's packages
      ansible.builtin.package:
        name: "{{ vnuioa_agent_packages[ansible_facts.os_family] }}"
        state: present

- name: Add the account
  ansible.builtin.user:
    name: vnuioa
    system: true
    home: /var/lib/vnuioa
    create_home: false
    shell: /usr/sbin/nologin

# The agent imports most of its code after it has left root, whatever root's umask is.
- name: Make the virtual environment
  ansible.builtin.shell:
    cmd: umask 022 && {{ vnuioa_agent_python | quote }} -m venv --system-site-packages /opt/vnuioa
    creates: /opt/vnuioa/bin/pip

- name: Copy the wheel
  ansible.builtin.copy:
    src: "{{ vnuioa_agent_wheel }}"
    dest: /opt/vnuioa/{{ vnuioa_agent_wheel | basename }}
    owner: root
    group: root
    mode: "0644"

# The module `pip` would need the library `packaging` on the host.
# pip skips a version that it finds, as it may beside a scheduler, so a new wheel takes a second call.
- name: Install the wheel
  ansible.builtin.shell:
    cmd: |
      set -e
      umask 022
      wheel=/opt/vnuioa/{{ vnuioa_agent_wheel | basename | quote }}
      install="/opt/vnuioa/bin/pip install --no-cache-dir --no-input"
      $install {{ vnuioa_agent_pip_arguments | map('quote') | join(' ') }} "${wheel}[agent]"
      test "$wheel" -ot /opt/vnuioa/bin/vnuioa-agent || $install --no-deps --force-reinstall "$wheel"
  register: vnuioa_agent_pip
  changed_when: "'Successfully installed' in vnuioa_agent_pip.stdout | default('')"
  failed_when: false
  # An index's URL may hold a password.
  no_log: true

- name: Check that pip has succeeded
  ansible.builtin.assert:
    that: vnuioa_agent_pip.rc | default(0) == 0
    fail_msg: "{{ vnuioa_agent_pip.stderr | default('') | regex_replace('://[^/ ]*@', '://****@') }}"
    quiet: true

- name: Link the command
  ansible.builtin.file:
    src: /opt/vnuioa/bin/vnuioa
    dest: "{{ vnuioa_agent_command }}"
    state: link
    force: true
    follow: false

- name: Install the unit
  ansible.builtin.copy:
    src: vnuioa-agent.service
    dest: "{{ vnuioa_agent_unit }}"
    owner: root
    group: root
    mode: "0644"
