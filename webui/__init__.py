"""The viewer's pages and the JSON API, on Flask."""
