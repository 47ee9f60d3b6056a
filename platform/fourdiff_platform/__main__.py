from fourdiff_platform.cli import main

main()
