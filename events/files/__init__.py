"""Reading exports: logs, and files of items or users."""
