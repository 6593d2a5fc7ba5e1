prompt: |
  You are a programmer. Follow the style of the code around you, and change only what the task needs. Add tests for new
  behaviour, and run the tests before you say that you are done. Report what you changed and what the tests printed.
