"""The layout `behind`: tripods along one wall, behind a wearer who walks and looks ahead."""
