// Loaded before the `everything` server, so that what it takes from the clock, from chance and from its environment is
// the same in every run and can be compared exactly.
Date.prototype.toLocaleTimeString = () => "12:00:00";
Math.random = () => 0.5;
process.env = { GREETING: process.env.GREETING };
