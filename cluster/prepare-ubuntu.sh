#!/usr/bin/env bash
# Installs Docker on a new Ubuntu machine. With --gpu, it also installs what a container needs to use a V100.
set -euo pipefail

apt_get() {
  sudo DEBIAN_FRONTEND=noninteractive apt-get -y -q -o DPkg::Lock::Timeout=600 "$@"
}

cloud-init status --wait || true # SSH answers before the first boot has set up apt; a mere warning also exits with 2

if ! command -v docker >/dev/null; then
  apt_get update
  apt_get install docker.io
fi
sudo usermod -aG docker "$USER"

if [ "${1:-}" = --gpu ]; then
  source=https://nvidia.github.io/libnvidia-container
  key=/etc/apt/keyrings/nvidia-container-toolkit.asc
  curl -fsSL --retry 5 "$source/gpgkey" | sudo tee "$key" >/dev/null
  echo "deb [signed-by=$key] $source/stable/deb/amd64 /" | sudo tee /etc/apt/sources.list.d/nvidia-container-toolkit.list
  apt_get update
  # A V100 needs the proprietary driver, of branch 580 or earlier. Built for the running kernel, it needs no reboot.
  apt_get install "linux-headers-$(uname -r)" nvidia-headless-580-server nvidia-utils-580-server nvidia-container-toolkit
  sudo modprobe -r nouveau || true # most cloud kernels do not have it
  sudo modprobe nvidia
  sudo nvidia-ctk runtime configure --runtime=docker
  sudo systemctl restart docker
  nvidia-smi
fi

# Only a new login is in the docker group, and Ray reuses its SSH connection until that has been idle for 10 seconds.
sleep 11
