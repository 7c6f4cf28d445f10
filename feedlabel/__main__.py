from feedlabel.cli import main

main()
