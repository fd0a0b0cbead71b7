from liverecall.cli.main import main

main()
