"""The machine's GPUs, and the build of torch that suits them. Nothing here imports a package."""
