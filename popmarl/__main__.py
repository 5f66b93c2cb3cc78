from popmarl.cli import main

main()
