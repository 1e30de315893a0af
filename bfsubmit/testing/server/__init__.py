"""The inside of the mock B-Fabric: `http` receives, `api` reads and saves, `database` keeps."""
