permit (principal, action, resource);

@id("large-refund") @reason("A refund over 100 needs finance.") @approval("finance")
forbid (principal, action == Action::"shop.refund", resource) when { context.args.amount > 100 };
