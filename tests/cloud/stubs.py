"""Stand-ins for Glance and Neutron: one blank disk image with a kernel, and no networks."""

import json
import os
import re
from pathlib import Path

import webob
import webob.dec

IMAGE, KERNEL = "11111111-1111-4111-8111-111111111111", "22222222-2222-4222-8222-222222222222"
COMMON = {"status": "active", "visibility": "public", "min_ram": 0, "min_disk": 0, "size": 1 << 20}
IMAGES = {
    IMAGE: {
        **COMMON,
        "id": IMAGE,
        "name": "blank",
        "disk_format": "raw",
        "container_format": "bare",
        # The lab's guest takes the MiB to fill, and its work.
        "kernel_id": KERNEL,
        "os_command_line": "96 idle",
    },
    KERNEL: {
        **COMMON,
        "id": KERNEL,
        "name": "lab",
        "disk_format": "raw",
        "container_format": "bare",
    },
}


@webob.dec.wsgify
def application(request):
    path = request.path.rstrip("/").removesuffix(".json")
    if found := re.fullmatch(r"/v2/images/(.*)/file", path):
        data = Path(os.environ["KERNEL"]).read_bytes() if found[1] == KERNEL else bytes(1 << 20)
        return webob.Response(data, content_type="application/octet-stream")
    last = path.rpartition("/")[2]
    if not path:
        versions = [
            {"id": name, "status": "CURRENT", "links": [{"rel": "self", "href": f"{url}/"}]}
            for name, url in [("v2.0", f"{request.host_url}/v2")]
        ]
        body = {"versions": versions}
    elif path.startswith("/v2/schemas/"):
        body = {"name": "image", "properties": {name: {} for name in IMAGES[KERNEL]}}
    elif path.startswith("/v2/images/"):
        if last not in IMAGES:
            return webob.Response(status=404)
        body = IMAGES[last]
    else:
        body = {last.replace("-", "_"): list(IMAGES.values()) if last == "images" else []}
    return webob.Response(json.dumps(body), content_type="application/json", charset="utf-8")
