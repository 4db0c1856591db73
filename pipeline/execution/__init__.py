"""From runs that the store lacks to their records."""
