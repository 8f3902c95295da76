"""Starting ranks: device leases, torchrun and Ray."""
