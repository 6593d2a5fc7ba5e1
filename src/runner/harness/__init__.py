"""The shared DeepSeek Harness runtime, its sessions and their sandbox."""
