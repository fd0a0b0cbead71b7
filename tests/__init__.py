from liverecall.cli.process import limit_library_threads

limit_library_threads()
