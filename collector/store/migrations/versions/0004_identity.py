"""A name for this database, by which a state folder knows its own."""

import secrets

from alembic import op
from sqlalchemy import Column, Text

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    identity = op.create_table("identity", Column("id", Text, primary_key=True))
    op.bulk_insert(identity, [{"id": secrets.token_hex(16)}])
