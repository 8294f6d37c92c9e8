"""An Ansible module that writes vnuioa.conf on the host, so that no password leaves it."""

import os
import tempfile
from pathlib import Path

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.vnuioa_conf_text import BadConfiguration, conf_text


def main():
    module = AnsibleModule(
        argument_spec={
            "path": {"type": "path", "required": True},
            "nova_directory": {"type": "path", "required": True},
            "nova_config_files": {"type": "list", "elements": "path", "required": True},
            "agent_mode": {"type": "str", "required": True},
            "options": {"type": "dict", "required": True, "no_log": True},
        },
        supports_check_mode=True,
    )
    path = Path(module.params["path"])
    names = ("nova_directory", "nova_config_files", "agent_mode", "options")
    try:
        content = conf_text(*(module.params[name] for name in names)).encode()
        changed = not _is_current(path, content)
        if changed and not module.check_mode:
            _replace(path, content)
    except (BadConfiguration, OSError, UnicodeDecodeError) as error:
        module.fail_json(msg=str(error))
    module.exit_json(changed=changed)


def _is_current(path, content):
    if not path.exists():
        return False
    status = path.stat()
    private = status.st_uid == os.geteuid() and status.st_mode & 0o777 == 0o600
    return private and path.read_bytes() == content


def _replace(path, content):
    path.parent.mkdir(exist_ok=True)
    # Only its owner can read a temporary file.
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as file:
        file.write(content)
    Path(file.name).replace(path)


if __name__ == "__main__":
    main()
