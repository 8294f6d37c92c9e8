#!/bin/sh
# Trust the certificate authorities that kolla-ansible has given nova-compute, and run a command.
set -eu

for certificate in /etc/nova/ca-certificates/*; do
    if [ -f "$certificate" ]; then
        { cat "$certificate" && echo; } >> /etc/ssl/certs/ca-certificates.crt
    fi
done
exec "$@"
