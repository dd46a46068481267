@id("granted")
permit (principal, action, resource);

@id("large-refund") @approval("finance") @reason("Refunds above 500 need a second look.")
forbid (principal, action == Action::"shop.refund", resource)
when { context.args.amount > 500 };

@id("money-in-office-hours") @reason("Money moves between 8:00 and 18:00.")
forbid (principal, action, resource in Category::"money")
unless { context.session.elevated || (context.time.hour >= 8 && context.time.hour < 18) };
