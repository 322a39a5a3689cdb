from cardprof.cli.main import main

main()
