from kio_server.cli import main

main()
