"""What every process needs: its settings, its ties to other processes, and the snapshot store."""
