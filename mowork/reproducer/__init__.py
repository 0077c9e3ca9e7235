"""The first divergence alone, as files to attach to a bug report."""

from mowork.reproducer.folder import check_folder, write_reproducer

__all__ = ["check_folder", "write_reproducer"]
