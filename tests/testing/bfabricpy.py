"""The real bfabricPy as a client of the mock."""


def connect_bfabricpy(mock):
    from bfabric import Bfabric, BfabricAuth, BfabricClientConfig
    from bfabric.config.config_data import ConfigData

    # Its entities take a plain http address only under this name.
    client = BfabricClientConfig(base_url=mock.url.replace("127.0.0.1", "localhost"))
    auth = BfabricAuth(login=mock.login, password=mock.password)
    return Bfabric(ConfigData(client=client, auth=auth))
