"""From a call to a running program: choose the variant, bind the arguments, run the plan."""
