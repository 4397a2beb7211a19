"""From probabilities to actions: the rules, and the policy that applies one."""
