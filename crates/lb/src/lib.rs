//! Server choice, health state and retry budgets for load balancers.
