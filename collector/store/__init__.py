"""What the collector keeps: a SQLite or PostgreSQL database, and a folder of logs and artifacts."""
