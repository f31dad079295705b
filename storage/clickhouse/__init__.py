"""The trace store on ClickHouse, which several collectors can share."""
