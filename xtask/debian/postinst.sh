#!/bin/sh
set -e
[ "$1" = configure ] || exit 0

if ! getent passwd throughline >/dev/null; then
  useradd --system --user-group --no-create-home --home-dir /nonexistent \
    --shell /usr/sbin/nologin throughline
fi

[ -d /run/systemd/system ] || exit 0
systemctl daemon-reload || true
if systemctl is-active --quiet throughline.service; then
  # A refusal leaves the old process serving, which is no reason to fail the installation.
  throughline upgrade --config /etc/throughline/proxy.toml ||
    echo "The old version of throughline is still running; upgrade or restart it." >&2
elif [ -z "$2" ]; then
  # Not started: the starter file would open whatever is on port 3000 to the network.
  echo "Edit /etc/throughline/proxy.toml, then run: systemctl enable --now throughline"
fi
