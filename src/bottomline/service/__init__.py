"""Deciding live requests over HTTP. This needs the extra ``serve``."""
