"""What every process needs: serving, health, metrics, configuration and logs."""
