from zpage.cli import main

main()
